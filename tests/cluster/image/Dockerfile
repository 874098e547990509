# The product's image, with a stand-in for the driver and for PyTorch's model.
ARG PRODUCT
FROM ${PRODUCT}
COPY . /opt/bed/
ENV LD_LIBRARY_PATH=/opt/bed/lib STAND_IN_DIR=/var/lib/gpudrill/stand-in
ENTRYPOINT ["python3", "/opt/bed/workloads.py"]
