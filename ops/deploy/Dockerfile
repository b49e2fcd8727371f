FROM python:3.11-slim AS build
# The CPU build of torch leaves out several gigabytes of CUDA.
ARG UV_TORCH_BACKEND=cpu
RUN pip install --no-cache-dir uv && uv venv /opt/purveyor
WORKDIR /source
COPY pyproject.toml constraints.txt ./
RUN uv pip install --python /opt/purveyor --compile-bytecode --constraints constraints.txt -r pyproject.toml
COPY . .
RUN uv pip install --python /opt/purveyor --compile-bytecode --no-deps .

FROM python:3.11-slim
RUN useradd --uid 10001 --create-home purveyor && install -d -o purveyor -m 700 /data
COPY --from=build /opt/purveyor /opt/purveyor
ENV PATH=/opt/purveyor/bin:$PATH \
    PURVEYOR_DATA=/data \
    PURVEYOR_WEB_PORT=8642 \
    HF_HOME=/data/huggingface
USER 10001
WORKDIR /home/purveyor
VOLUME /data
EXPOSE 8642
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s CMD ["python", "-c", \
    "import os, urllib.request as r; r.urlopen('http://127.0.0.1:' + os.environ['PURVEYOR_WEB_PORT'] + '/healthz', timeout=4)"]
ENTRYPOINT ["purveyor"]
CMD ["worker"]
