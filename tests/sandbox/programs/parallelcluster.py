"""The unmodified ParallelCluster programs: `parallelcluster api PORT`, `parallelcluster cli ARG...`."""

import logging
import os
import sys
from pathlib import Path

from tests.sandbox import loopback, web
from tests.sandbox.ledger import Ledger, aws_right


def use_bundled_region_list():
    """pcluster would download it."""
    from pcluster import utils

    regions = Path(utils.__file__).with_name("resources") / "supported-regions"
    utils.retrieve_supported_regions.cache = regions.read_text().split("\n")


def api(port):
    from pcluster.api.flask_app import ParallelClusterFlaskApp
    from werkzeug.datastructures import EnvironHeaders
    from werkzeug.serving import make_server

    flask_app, ledger = ParallelClusterFlaskApp().flask_app, Ledger()

    def app(environ, start_response):
        os.environ["AWS_DEFAULT_REGION"] = loopback.REGION  # as its Lambda entry point does for each request
        request = web.Request(environ["REQUEST_METHOD"], environ["PATH_INFO"], EnvironHeaders(environ), b"")
        ledger.note(aws_right(request))
        return flask_app(environ, start_response)

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    # One request at a time: the server keeps the request's region in its environment.
    make_server(loopback.HOST, int(port), app, threaded=False).serve_forever()


def cli(*arguments):
    from pcluster.cli.entrypoint import main

    sys.argv = ["pcluster", *arguments]
    main()


if __name__ == "__main__":
    loopback.guard()
    use_bundled_region_list()
    {"api": api, "cli": cli}[sys.argv[1]](*sys.argv[2:])
