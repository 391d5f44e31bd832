# A worker. Add the tools that your projects' checks need. Untested: see docs/deployment.md.
FROM python:3.13-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap git openssh-client ripgrep \
    && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml README.md LICENSE /tmp/longstride/
COPY src /tmp/longstride/src
RUN pip install --no-cache-dir '/tmp/longstride[cluster]' && rm -rf /tmp/longstride
RUN useradd --create-home worker
USER worker
WORKDIR /home/worker
