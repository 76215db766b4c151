# docker build -t opwire .                        NVIDIA GPUs, CUDA 12 or later
# docker build -t opwire --build-arg CUDA=13 .    NVIDIA GPUs, CUDA 13
# docker build -t opwire --target gpu-torch .     NVIDIA GPUs, CUDA 13, and PyTorch candidates
# docker build -t opwire --target cpu .           NumPy only
# See docs/deployment.md.

FROM python:3.11.17-slim-trixie AS base


# Makes an empty environment. Neither pip nor the build tools get into it.
FROM base AS builder
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /src
COPY constraints.txt pyproject.toml deploy/image/requirements.py ./
COPY deploy/constraints.txt deploy-constraints.txt
RUN cat deploy-constraints.txt >> constraints.txt \
    && python -m venv --without-pip /opt/opwire


# The libraries are a layer of their own, which a change to the source leaves as it is.
FROM builder AS cpu-libraries
RUN python requirements.py server > requirements.txt \
    && pip --python /opt/opwire install --only-binary :all: -c constraints.txt -r requirements.txt


# NVRTC, the runtime and cuBLAS come as wheels, and the driver from the host: no CUDA toolkit.
FROM cpu-libraries AS gpu-libraries
ARG CUDA=12
RUN python requirements.py "cuda${CUDA}" > requirements.txt \
    && pip --python /opt/opwire install --only-binary :all: -c constraints.txt -r requirements.txt


# PyTorch is built for CUDA 13, so CuPy and nvcc are too. Of two pins of a package, the first wins.
FROM cpu-libraries AS torch-libraries
COPY deploy/torch-constraints.txt ./
RUN awk -F = '!seen[$1]++' torch-constraints.txt constraints.txt > pins.txt \
    && python requirements.py torch > requirements.txt \
    && python requirements.py cuda13 >> requirements.txt \
    && echo 'cuda-toolkit[nvcc,cccl]' >> requirements.txt \
    && pip --python /opt/opwire install --only-binary :all: -c pins.txt -r requirements.txt
# The wheels make up a toolkit, but for the names that a linker looks for, as in -lcudart.
RUN ln -s /opt/opwire/lib/python3.*/site-packages/nvidia/cu13 /opt/opwire/cuda \
    && ln -s lib /opt/opwire/cuda/lib64 \
    && for file in /opt/opwire/cuda/lib/*.so.*; do ln -s "$file" "${file%.so.*}.so"; done


FROM builder AS project
RUN python -m venv /opt/build \
    && /opt/build/bin/pip install --constraint constraints.txt hatchling
COPY README.md ./
COPY kernels kernels
COPY judge judge
COPY server server
COPY client client
RUN /opt/build/bin/hatchling build --target wheel \
    && pip --python /opt/opwire install --no-deps --no-index dist/opwire-*.whl


# The server writes only to its kernel cache and to /tmp.
FROM base AS runtime
# A new named volume takes this folder's owner.
RUN install -d -o 10001 -g 10001 /var/cache/opwire
COPY deploy/image/healthcheck.py /opt/healthcheck.py
ENV PATH=/opt/opwire/bin:$PATH \
    OPWIRE_HOST=0.0.0.0 \
    OPWIRE_CACHE_DIR=/var/cache/opwire \
    CUPY_CACHE_DIR=/tmp
# A number, because Kubernetes cannot tell that a name is not root.
USER 10001:10001
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=120s \
    CMD ["python", "/opt/healthcheck.py"]


FROM runtime AS cpu
COPY --from=cpu-libraries /opt/opwire /opt/opwire
COPY --from=project /opt/opwire/lib /opt/opwire/lib
COPY --from=project /opt/opwire/bin/opwire /opt/opwire/bin/opwire
ENTRYPOINT ["opwire", "serve", "--device", "cpu"]


# Triton, load_inline and torch.compile build C and C++ while they run. Python's headers are in the
# base image. Debian keeps only a package's latest revision, so these pins leave that open.
FROM runtime AS compilers
USER 0
RUN apt-get update \
    && apt-get install --yes --no-install-recommends 'g++=4:14.2.*' 'tini=0.19.*' \
    && rm -rf /var/lib/apt/lists/*
USER 10001:10001


# It runs candidates only with --allow-kernels. They load what they build, so /tmp and the kernel
# cache must not be mounted noexec.
FROM compilers AS gpu-torch
COPY --from=torch-libraries /opt/opwire /opt/opwire
COPY --from=project /opt/opwire/lib /opt/opwire/lib
COPY --from=project /opt/opwire/bin/opwire /opt/opwire/bin/opwire
# PyTorch asks for the user's name, and would start a compiling process for each of the node's cores.
# GKE mounts the driver in /usr/local/nvidia, and does not tell the loader.
ENV CUDA_HOME=/opt/opwire/cuda \
    PATH=/opt/opwire/cuda/bin:$PATH \
    USER=opwire \
    HOME=/tmp \
    TORCHINDUCTOR_COMPILE_THREADS=1 \
    MAX_JOBS=2 \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
# A candidate can leave processes behind that only an init would reap.
ENTRYPOINT ["tini", "--", "opwire", "serve", "--device", "cuda"]


# The last stage is the default target.
FROM runtime AS gpu
COPY --from=gpu-libraries /opt/opwire /opt/opwire
COPY --from=project /opt/opwire/lib /opt/opwire/lib
COPY --from=project /opt/opwire/bin/opwire /opt/opwire/bin/opwire
# NVIDIA_VISIBLE_DEVICES stays unset, or a container could see GPUs that it was not given.
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the loader.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
# Not auto: a missing GPU must stop the container, not slow it down. Arguments are further flags.
ENTRYPOINT ["opwire", "serve", "--device", "cuda"]
