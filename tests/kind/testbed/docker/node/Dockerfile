ARG NODE
FROM ${NODE}
COPY move-resolver /usr/local/bin/
ENTRYPOINT ["move-resolver", "tini", "entrypoint"]
