"""Runs in sentence-transformers' own environment. Reads a job, and prints vectors or scores."""

import json
import os
import sys

if __name__ == "__main__":
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    from sentence_transformers import CrossEncoder, SentenceTransformer

    job = json.load(sys.stdin)
    if job["query"] is None:
        model = SentenceTransformer(job["model"], device="cpu")
        result = model.encode(job["texts"], prompt_name=job["prompt_name"])
    else:
        model = CrossEncoder(job["model"], device="cpu")
        result = model.predict([(job["query"], text) for text in job["texts"]])
    if job["saved_to"]:
        model.save(job["saved_to"], create_model_card=False)
    json.dump(result.tolist(), sys.stdout)
