from patternops_core.contracts.provider import OrchestratorProvider

PROVIDER = OrchestratorProvider(
    name="airflow",
    summary="Airflow's scheduler, dag-processor, triggerer and API server",
    tested_on="Airflow 3.3 and 3.4; 3.2.2 and 3.1.8 (as a bundle) with their own backoff and no `on_arrival`",
    factory="patternops_airflow.sandbox:AirflowSandbox",
    requires=("airflow",),
    install="pip install 'patternops[airflow]'",
)
