# From the repository's root: docker build --file deploy/Dockerfile --tag txhound .

FROM python:3.11-slim-bookworm AS base
ENV PATH=/opt/txhound/bin:$PATH \
    PYTHONUNBUFFERED=1

FROM base AS build
ENV PIP_DISABLE_PIP_VERSION_CHECK=1
WORKDIR /src
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY shared shared
COPY services services
COPY training training
# The trainer's image takes .[train], which is several GB larger.
ARG PACKAGE=.
RUN --mount=type=cache,target=/root/.cache/pip \
    python -m venv /opt/txhound \
    && /opt/txhound/bin/pip install --constraint constraints.txt "$PACKAGE"
# The GPU build has the same import name. Its extras bring CUDA, cuDNN and with that cuBLAS, so
# only the driver's own libraries come from the host.
ARG DEVICE=cpu
RUN --mount=type=cache,target=/root/.cache/pip \
    if [ "$DEVICE" = cuda ]; then \
        version=$(sed -n 's/^onnxruntime==\([^ ]*\).*/\1/p' constraints.txt) \
        && pip uninstall --yes onnxruntime \
        && pip install --constraint constraints.txt "onnxruntime-gpu[cuda,cudnn]==$version"; \
    fi

FROM base
RUN groupadd --gid 10001 txhound \
    && useradd --uid 10001 --gid txhound --home-dir /var/lib/txhound --no-create-home txhound \
    && install --directory --owner txhound --group txhound /var/lib/txhound /var/cache/numba
COPY --from=build /opt/txhound /opt/txhound
USER 10001:10001
WORKDIR /var/lib/txhound

# Compiled code runs only on the CPU model that it was made for. The generic model is the same on
# every host of one architecture.
ENV NUMBA_CACHE_DIR=/var/cache/numba \
    NUMBA_CPU_NAME=generic \
    TXHOUND_STATE_DIR=/var/lib/txhound
RUN txhound compile

EXPOSE 8470 9470
ENTRYPOINT ["txhound"]
CMD ["--help"]
