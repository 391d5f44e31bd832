# The three services and some workers, on one host. Untested: see docs/deployment.md.
name: longstride

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: stride
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it to letters and digits}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=stride]
      interval: 5s
      retries: 24

  temporal:
    image: temporalio/temporal:latest
    restart: unless-stopped
    command: server start-dev --headless --ip=0.0.0.0 --db-filename=/home/temporal/temporal.db
    ports: ["127.0.0.1:7233:7233"]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace=default, --address=127.0.0.1:7233]
      interval: 5s
      retries: 24

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for keys, so the others stay on the container's loopback. The first write makes the bucket.
    command: >-
      server -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false -master.volumePreallocate=false
      -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: stride
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set it to letters and digits}
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/status"]
      interval: 5s
      retries: 24

  worker:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    restart: unless-stopped
    init: true
    command: stride worker --temporal temporal:7233
    stop_grace_period: 90s # longer than the worker's --drain
    deploy:
      replicas: ${WORKERS:-2}
    env_file:
      - path: worker.env # the models' keys
        required: false
    environment:
      STRIDE_JOURNAL: postgresql://stride:${POSTGRES_PASSWORD}@postgres/stride
      STRIDE_BLOBS: s3://stride:${S3_SECRET}@stride?endpoint_url=http://s3:8333
    depends_on:
      postgres: { condition: service_healthy }
      temporal: { condition: service_healthy }
      s3: { condition: service_healthy }

volumes:
  postgres:
  temporal:
  s3:
