# The node agent and the workloads, in one image. Build from the top of a checkout:
#   docker build -f manifests/cluster/Dockerfile -t REPOSITORY:TAG .
# Any base with pip and Python 3.11 or newer will do. One that has PyTorch keeps its own.
ARG BASE_IMAGE=python:3.12-slim

FROM ${BASE_IMAGE}
USER 0
# What pip is asked for if the base has no PyTorch. Empty leaves it out, and then `train` cannot run.
ARG TORCH="torch==2.11.0 numpy"
ARG PIP="python3 -m pip install --no-cache-dir --only-binary :all:"
ARG PIP_BREAK_SYSTEM_PACKAGES=1
RUN python3 -c 'import sys; sys.exit(sys.version_info < (3, 11) and "BASE_IMAGE needs Python 3.11 or newer")'
RUN [ -z "${TORCH}" ] || python3 -c 'import torch' 2>/dev/null || ${PIP} ${TORCH}
COPY manifests/cluster/requirements.txt /opt/gpudrill/
RUN ${PIP} -r /opt/gpudrill/requirements.txt
COPY operator/gpudrill /opt/gpudrill/operator/gpudrill
RUN chmod -R a+rX /opt/gpudrill && python3 -m compileall -q /opt/gpudrill/operator
ENV PYTHONPATH=/opt/gpudrill/operator PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
# CUDA base images say `all`, which would give every GPU of the node to a container that asked for none. The device
# plugin overrides this for a container that is given a GPU.
ENV NVIDIA_VISIBLE_DEVICES=void NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE's device plugin mounts the driver here, and tells the loader nothing.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
WORKDIR /
ENTRYPOINT ["python3", "-m", "gpudrill.trainer"]
CMD []
