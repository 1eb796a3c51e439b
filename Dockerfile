# The base of every stage below: Debian 12, or an image with the same package names.
ARG BASE_IMAGE=docker.io/library/debian:12-slim
# For the cuda target. CUDA 12 runs on drivers from 525 on, while CUDA 13 needs 580.
ARG CUDA_VERSION=12.8.1
# NVIDIA's image for CUDA 12.8 has NCCL 2.25, which fails on RTX 50 cards, so this one is installed
# from NVIDIA's repository. Empty keeps the NCCL that CUDA_IMAGE has.
ARG NCCL_RELEASE=2.28.9
# Any image with the toolkit in /usr/local/cuda and NCCL under /usr, for a glibc no newer than ours.
ARG CUDA_IMAGE=docker.io/nvidia/cuda:${CUDA_VERSION}-devel-ubuntu22.04

FROM ${BASE_IMAGE} AS toolchain
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        cmake gcc libc6-dev libcurl4-openssl-dev libh2o-evloop-dev libjson-c-dev libpcre2-dev \
        libssl-dev libutf8proc-dev libxxhash-dev libyaml-dev ninja-build pkgconf zlib1g-dev \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

FROM toolchain AS build
COPY . /source
RUN cmake -S /source -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release \
    && cmake --build /build \
    && DESTDIR=/staged cmake --install /build

# What every image has, apart from the program. The chart's hooks use curl.
FROM ${BASE_IMAGE} AS runtime
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        ca-certificates curl libcurl4 libh2o-evloop0.13 libjson-c5 libpcre2-8-0 libssl3 \
        libutf8proc2 libxxhash0 libyaml-0-2 \
    && apt-get clean && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 65532 lockstep \
    && useradd --uid 65532 --gid 65532 --no-log-init --home-dir /models lockstep \
    && install -d -o 65532 -g 65532 /models
LABEL org.opencontainers.image.title="Lockstep" \
      org.opencontainers.image.description="LLM inference operator, router and worker" \
      org.opencontainers.image.licenses="Apache-2.0"
# Downloads go to /models, so with a volume there the root file system can be read-only.
ENV HF_HOME=/models
# A number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 8000
# No init process: lockstep handles signals and reaps its own children.
ENTRYPOINT ["/usr/local/bin/lockstep"]
CMD ["--help"]

# NVIDIA's image only lends its files. As a base it would also bring NVIDIA_REQUIRE_CUDA, with which
# the container runtime turns away older drivers that can run this CUDA.
FROM ${CUDA_IMAGE} AS cuda-toolkit
ARG CUDA_VERSION
ARG NCCL_RELEASE
# Each release is built for a minor version of CUDA of NVIDIA's choosing, as in 2.28.9-1+cuda12.9.
# The image holds its own NCCL back from apt.
RUN if [ -n "$NCCL_RELEASE" ]; then \
        version="$NCCL_RELEASE-1+cuda${CUDA_VERSION%%.*}.*" \
        && apt-get update \
        && apt-get install -y --no-install-recommends --allow-change-held-packages \
            --allow-downgrades "libnccl2=$version" "libnccl-dev=$version" \
        && apt-get clean && rm -rf /var/lib/apt/lists/*; \
    fi

FROM toolchain AS cuda-toolchain
RUN apt-get update \
    && apt-get install -y --no-install-recommends g++ \
    && apt-get clean && rm -rf /var/lib/apt/lists/*
COPY --from=cuda-toolkit /usr/local/cuda/ /usr/local/cuda/
COPY --from=cuda-toolkit /usr/include/nccl*.h /usr/local/cuda/include/
COPY --from=cuda-toolkit /usr/lib/*-linux-gnu/libnccl.so.2 /usr/local/cuda/lib64/libnccl.so.2
RUN ln -s libnccl.so.2 /usr/local/cuda/lib64/libnccl.so \
    && mkdir /cuda-libraries \
    && cd /usr/local/cuda/lib64 \
    && cp -L libcublas.so.?? libcublasLt.so.?? libnccl.so.2 /cuda-libraries

FROM cuda-toolchain AS cuda-build
# Such as "90" for one kind of GPU. By default, all that Lockstep supports.
ARG CUDAARCHS
COPY . /source
RUN cmake -S /source -B /build -G Ninja -DCMAKE_BUILD_TYPE=Release -DLOCKSTEP_CUDA=ON \
        -DCMAKE_SKIP_RPATH=ON \
    && cmake --build /build --target lockstep-cuda

# The driver's own libraries come from the node; GKE mounts them in /usr/local/nvidia.
# NVIDIA_VISIBLE_DEVICES is left to --gpus or the device plugin, so that no GPU is taken unasked.
FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/cuda/lib64:/usr/local/nvidia/lib64:/usr/local/nvidia/lib
COPY --from=cuda-toolchain /cuda-libraries/ /usr/local/cuda/lib64/
COPY --from=build /staged/ /
COPY --from=cuda-build /build/lockstep-cuda.so /usr/local/lib/lockstep/

# The last stage is the default target.
FROM runtime AS cpu
COPY --from=build /staged/ /
