# From the repository's root:
#   docker build -f docker/Dockerfile -t insightseg .
#   docker build -f docker/Dockerfile -t insightseg:cuda --build-arg TORCH_BACKEND=cu130 .
# PyTorch's CUDA wheels bring their own CUDA libraries, so both variants share one base.
FROM python:3.12-slim AS build
ARG TORCH_BACKEND=cpu
RUN pip install --no-cache-dir uv && uv venv /opt/insightseg
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY insightseg_core insightseg_core
COPY backend backend
COPY label_config label_config
RUN --mount=type=cache,target=/root/.cache/uv \
    uv pip install --python /opt/insightseg --link-mode copy --compile-bytecode \
    --torch-backend "$TORCH_BACKEND" ".[postgres]"

FROM python:3.12-slim
RUN useradd --uid 10001 --create-home insightseg && install -d -o insightseg -g insightseg /data
COPY --from=build /opt/insightseg /opt/insightseg
ENV PATH=/opt/insightseg/bin:$PATH \
    INSIGHTSEG_HOME=/data \
    HF_HOME=/data/models \
    HF_HUB_DISABLE_TELEMETRY=1 \
    PYTHONUNBUFFERED=1
USER insightseg
WORKDIR /data
VOLUME /data
EXPOSE 9090
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as r; r.build_opener(r.ProxyHandler({})).open('http://127.0.0.1:9090/health', timeout=4)"]
ENTRYPOINT ["insightseg"]
CMD ["serve", "--host", "0.0.0.0"]
