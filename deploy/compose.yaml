# Prefect on PostgreSQL, a Prefect worker and a Dask cluster, on one machine.
#
#   export POSTGRES_PASSWORD=$(openssl rand -hex 16) PREFECT_LOGIN=admin:$(openssl rand -hex 16)
#   export STUDIES=/path/to/studies    # user 1000 must be able to write there
#   docker compose -f deploy/compose.yaml up --detach --build
#   docker compose -f deploy/compose.yaml exec prefect-worker \
#       uqflow deploy weld/study.yaml --pool studies --cluster tls://dask-scheduler:8786 --interval 3600
#
# The Prefect UI is then at http://127.0.0.1:4200, and Dask's dashboard at http://127.0.0.1:8787.
name: uqflow

x-uqflow: &uqflow
  image: uqflow
  pull_policy: never
  restart: unless-stopped

x-studies: &studies
  - ${STUDIES:?name the folder of your studies}:/studies
  - tls:/tls:ro

x-tls: &tls
  DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION: "True"
  DASK_DISTRIBUTED__COMM__TLS__CA_FILE: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__SCHEDULER__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__WORKER__CERT: /tls/dask.pem
  DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT: /tls/dask.pem

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password of letters and digits}
    volumes: [database:/var/lib/postgresql/data]
    networks: [database]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, prefect]
      interval: 5s
      retries: 20

  prefect-server:
    <<: *uqflow
    build: {context: .., dockerfile: deploy/Dockerfile}
    command: prefect server start --host 0.0.0.0
    environment:
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect:${POSTGRES_PASSWORD}@postgres/prefect
      PREFECT_SERVER_API_AUTH_STRING: ${PREFECT_LOGIN:?choose a login, as user:password}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/ui
    ports: ["127.0.0.1:4200:4200"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 5s
      retries: 40

  prefect-worker:
    <<: *uqflow
    command: prefect worker start --pool studies --type process
    environment:
      <<: *tls
      PREFECT_API_URL: http://prefect-server:4200/api
      PREFECT_API_AUTH_STRING: ${PREFECT_LOGIN}
      PREFECT_UI_URL: http://127.0.0.1:4200
      DASK_DISTRIBUTED__DASHBOARD__LINK: http://127.0.0.1:8787/status
    volumes: *studies
    depends_on:
      prefect-server: {condition: service_healthy}

  # Whoever may use the scheduler can run code in the workers, and every user of the host can reach
  # a container's address. So it admits only holders of a key, which it makes anew at each start.
  dask-scheduler:
    <<: *uqflow
    command:
      - sh
      - -ec
      - |
        umask 077
        python -c "
        from distributed import Security
        made = Security.temporary()
        open('/tls/dask.pem', 'w').write(made.tls_client_cert + made.tls_client_key)
        "
        exec dask scheduler --protocol tls "$$@"
      - sh
    environment: *tls
    volumes: ["tls:/tls"]
    ports: ["127.0.0.1:8787:8787"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8787/health')"]
      interval: 5s
      retries: 40

  dask-worker:
    <<: *uqflow
    command: >-
      dask worker tls://dask-scheduler:8786 --nthreads ${RUNS_PER_WORKER:-1} --memory-limit 0
      --no-dashboard --dashboard-address 127.0.0.1:0 --death-timeout 60
    environment: *tls
    volumes: *studies
    depends_on:
      dask-scheduler: {condition: service_healthy}
    deploy:
      replicas: ${DASK_WORKERS:-2}

networks:
  database: {internal: true}

volumes:
  database:
  tls:
