from archbench.cli import app

app(prog_name="archbench")
