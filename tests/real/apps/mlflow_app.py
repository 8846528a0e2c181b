"""Trains a small classifier, and serves it with `mlflow models serve`: `python mlflow_app.py PORT`."""

import sys

import mlflow.cli
import mlflow.sklearn
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression

model = LogisticRegression(max_iter=500).fit(*load_iris(return_X_y=True))
mlflow.sklearn.save_model(model, "iris", pip_requirements=[])
mlflow.cli.cli(["models", "serve", "-m", "iris", "--env-manager", "local", "-h", "127.0.0.1", "-p", sys.argv[1]])
