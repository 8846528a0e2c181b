FROM python:3.12-slim AS build
COPY pyproject.toml README.md /source/
COPY cli /source/cli
RUN python -m venv /opt/infercheck && /opt/infercheck/bin/pip install --no-cache-dir /source

FROM python:3.12-slim
COPY --from=build /opt/infercheck /opt/infercheck
ENV PATH=/opt/infercheck/bin:$PATH HOME=/tmp
# A number, because Kubernetes cannot check runAsNonRoot against a name.
USER 65534:65534
# Any user may write here, including the one that OpenShift assigns. `load` saves its results in this folder.
WORKDIR /tmp
ENTRYPOINT ["infercheck"]
CMD ["--help"]
