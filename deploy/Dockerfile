# From the project's root: docker build -f deploy/Dockerfile -t xla-logwatch:local .
FROM python:3.11-slim AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY logwatch logwatch
COPY parsers parsers
# Install by path, because the package named logwatch on PyPI is an unrelated program.
RUN python -m venv /opt/xla-logwatch && /opt/xla-logwatch/bin/pip install --no-cache-dir .

FROM python:3.11-slim
COPY --from=build /opt/xla-logwatch /opt/xla-logwatch
# A new volume takes its owner from the folder that it covers.
RUN install -d -o 65532 -g 65532 /logs /state
# Loopback would be out of reach from outside the container. The report then needs a password:
# mount a file, and name it in LOGWATCH_PASSWORD_FILE.
ENV PATH=/opt/xla-logwatch/bin:$PATH \
    LOGWATCH_LISTEN=0.0.0.0:9877 \
    LOGWATCH_STATE=/state
# The user is a number, so that Kubernetes can check runAsNonRoot.
USER 65532:65532
EXPOSE 9877
ENTRYPOINT ["logwatch"]
CMD ["watch", "/logs"]
