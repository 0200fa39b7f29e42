# From the repository root:  docker build -f cluster/Dockerfile -t REGISTRY/imgcls .
# PyPI's torch brings its own CUDA libraries, so a host needs only NVIDIA's driver.
FROM python:3.14-slim

# Ray's launcher needs rsync and ssh; KubeRay's health checks need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

# A job without --working-dir runs where Ray was started, so jobs/ must be found here.
WORKDIR /imgcls
COPY pyproject.toml constraints.txt README.md ./
COPY imgcls imgcls
RUN pip install --no-cache-dir --constraint constraints.txt . boto3
COPY jobs jobs

ENV RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
