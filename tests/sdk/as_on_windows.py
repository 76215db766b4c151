"""Runs the Python code in its argument without what only Unix has, and with Windows's name.

The libraries are Linux's builds, so they are imported first, while it is still Linux.
"""

import importlib
import sys
import warnings

LIBRARIES = [
    *("asyncio", "concurrent.futures.thread", "ctypes", "httpcore", "httpx", "ml_dtypes"),
    *("msgspec", "numpy.random", "numpy.testing", "pytest", "rich.console", "rich.progress"),
    *("rich.table", "scipy.special", "subprocess", "tempfile", "typer"),
]
MODULES = ["fcntl", "grp", "pty", "pwd", "resource", "termios", "tty", "uvloop", "cupy", "triton"]
NAMES = {
    "os": """chown fchmod fork getegid geteuid getgid getloadavg getpgid getuid killpg memfd_create
        mkfifo nice pipe2 pread pwrite register_at_fork sched_getaffinity setsid statvfs sysconf
        uname wait wait4 O_CLOEXEC O_NOFOLLOW O_NONBLOCK RTLD_GLOBAL RTLD_NOLOAD WNOHANG""",
    "signal": "alarm pthread_kill pthread_sigmask setitimer SIGALRM SIGBUS SIGHUP SIGKILL SIGPIPE",
    "select": "epoll poll POLLIN",
    "selectors": "EpollSelector PollSelector",
    "socket": "recv_fds send_fds MSG_DONTWAIT MSG_NOSIGNAL SCM_RIGHTS",
    "mmap": "MADV_DONTNEED MAP_ANONYMOUS MAP_PRIVATE MAP_SHARED PROT_READ PROT_WRITE",
}


def pretend():
    for library in LIBRARIES:
        importlib.import_module(library)
    selectors, asyncio = sys.modules["selectors"], sys.modules["asyncio"]
    selectors.DefaultSelector = selectors.SelectSelector
    asyncio.new_event_loop().close()
    for module, names in NAMES.items():
        for name in names.split():
            vars(importlib.import_module(module)).pop(name, None)
    sys.modules.update(dict.fromkeys(MODULES))
    sys.platform = "win32"
    # There, a file whose encoding is not named is not read or written as UTF-8.
    warnings.filterwarnings("error", category=EncodingWarning, module="opwire")
    sys.stdout.reconfigure(encoding="cp1252")


if __name__ == "__main__":
    pretend()
    exec(sys.argv[1])
