"""Write the alert rules and the dashboard: ``python3 -m deploy.generate``."""

import argparse
import re
from pathlib import Path

from deploy.generate.files import render
from deploy.generate.site import INSTANCE, Site


def address(text: str) -> str:
    """Check that a URL can stand in a template, with a path or a fragment after it."""
    if not re.fullmatch(r"[^\s{}$#]+", text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a URL without spaces or any of {{}}$#")
    return text


def page_address(text: str) -> str:
    address(text.replace(INSTANCE, "instance"))
    return text


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python3 -m deploy.generate",
        description="Write the alert rules and the dashboard.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--out", type=Path, default=Path(__file__).resolve().parents[1], help="folder to write to")
    add("--runbook-url", type=address, default=Site.runbook_url, help="URL of the runbooks")
    add("--grafana-url", type=address, default=Site.grafana_url, help="Grafana's root")
    add("--report-url", type=page_address, default=Site.report_url, help="a watcher's root")
    add("--datasource-uid", default=Site.datasource_uid, help="for Grafana's alert rules")
    add("--jobs", default=Site.jobs, help="regular expression for the watchers' scrape jobs")
    options = vars(parser.parse_args())
    folder = options.pop("out")
    for name, text in render(Site(**options)).items():
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        except OSError as error:
            parser.exit(2, f"cannot write {path}: {error.strerror}\n")
        print(path)


if __name__ == "__main__":
    main()
