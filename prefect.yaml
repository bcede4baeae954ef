# The flows as deployments on a process work pool: see docs/operations.md.
# `prefect deploy --all` takes NIGHTSIFT_ARCHIVE and NIGHTSIFT_STORE from the environment.
name: nightsift

# Workers import the installed package, so there is no code to pull.
pull: []

definitions:
  common: &common
    work_pool:
      name: nightsift
    # No concurrency_limit: the store's lock serializes runs, and a power failure releases it.
  store: &store "{{ $NIGHTSIFT_STORE }}"

deployments:
  - <<: *common
    name: nightly
    entrypoint: flows.nightly.run
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    parameters:
      store: *store
      archive: "{{ $NIGHTSIFT_ARCHIVE }}"

  - <<: *common
    name: rescore
    entrypoint: flows.nightly.rescore
    parameters:
      store: *store

  - <<: *common
    name: regenerate
    entrypoint: flows.nightly.regenerate
    parameters:
      store: *store

  - <<: *common
    name: train
    entrypoint: flows.nightly.train
    parameters:
      store: *store
