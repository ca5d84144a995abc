"""Tables, charts and documents, from `Results` alone. Nothing here imports torch."""
