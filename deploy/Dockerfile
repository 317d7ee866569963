# One image for the Prefect server and worker and for Dask, so that all have the same versions.
# From the repository's root: docker build -f deploy/Dockerfile -t uqflow .
# Add your solver in an image of your own that starts FROM this one.
FROM python:3.12-slim

# tini reaps the runners that outlive their worker.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md LICENSE /source/
COPY uqcore /source/uqcore
COPY uqflow /source/uqflow
COPY flows /source/flows
COPY tasks /source/tasks
RUN pip install --no-cache-dir "/source[kubernetes]" && rm -rf /source

RUN useradd --create-home --uid 1000 uqflow \
    && install -d -o uqflow /studies \
    && install -d -o uqflow -m 700 /tls
USER 1000
WORKDIR /studies
ENV DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false
ENTRYPOINT ["tini", "--"]
CMD ["uqflow", "--help"]
