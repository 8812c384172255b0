"""The `workers` scenarios: what a model costs as gunicorn starts more workers."""
