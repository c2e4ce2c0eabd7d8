# Any base with Python 3.14 or later and its venv module will do: --build-arg BASE=...
ARG BASE=python:3.15.1-slim-trixie

FROM ${BASE} AS build
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY proxy proxy
# pip compiles the bytecode now, which a read-only file system would not allow later.
RUN python3 -m venv /opt/seawall \
    && /opt/seawall/bin/pip install --no-cache-dir -c constraints.txt '.[postgres,mysql]' \
    && /opt/seawall/bin/pip uninstall --yes pip setuptools

FROM ${BASE}
COPY --from=build /opt/seawall /opt/seawall
# Nothing outside a container reaches its loopback. These beat the addresses in the file,
# and serve both IPv4 and IPv6.
ENV PATH=/opt/seawall/bin:/usr/local/bin:/usr/bin:/bin \
    SEAWALL_LISTEN=:8080 \
    SEAWALL_ADMIN=:9090 \
    PYTHONUNBUFFERED=1
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["seawall"]
CMD ["run"]
