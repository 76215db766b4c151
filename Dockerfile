# docker build -t opwire .                        NVIDIA GPUs, CUDA 12 or later
# docker build -t opwire --build-arg CUDA=13 .    NVIDIA GPUs, CUDA 13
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
