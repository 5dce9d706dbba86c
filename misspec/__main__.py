from misspec.cli import run

raise SystemExit(run())
