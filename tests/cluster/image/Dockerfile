# The product's image, with a stand-in for PyTorch. Like the product's it has no driver: the node has to bring that.
ARG PRODUCT
FROM ${PRODUCT}
COPY . /opt/bed/
RUN mkdir /opt/bed/python/torch && cd /opt/bed/python/torch && touch __init__.py && echo "cuda = '13.0'" >version.py
# CDI would put the libraries where the loader looks anyway.
ENV LD_LIBRARY_PATH=${LD_LIBRARY_PATH}:/opt/cdi PYTHONPATH=${PYTHONPATH}:/opt/bed/python
ENV STAND_IN_DIR=/var/lib/gpudrill/stand-in
ENTRYPOINT ["python3", "/opt/bed/workloads.py"]
