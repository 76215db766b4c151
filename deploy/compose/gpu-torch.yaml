# On top of compose.yaml, to judge PyTorch and Triton candidates. Start with deploy/up --torch.
# Whoever has the token can then run any code in the container.
services:
  opwire:
    image: opwire:gpu-torch
    build:
      target: gpu-torch
    env_file: !override
      - gpu-torch.env
      - path: ../secrets/opwire.env
        required: false
    # Docker's default is noexec, but a runner loads what it builds. Each may write 2 GiB.
    tmpfs: !override
      - /tmp:exec,mode=1777,size=5g
    deploy:
      resources:
        limits:
          # As for a pod with one GPU, and /tmp.
          memory: ${MEMORY:-53g}
          pids: 4096
