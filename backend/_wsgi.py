"""The entry point of `label-studio-ml start backend`. Needs the `label-studio-ml` extra."""

import argparse
import logging

from werkzeug.serving import make_server

from insightseg.web.ml_backend import build_app

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="InsightSeg on label-studio-ml's server, on loopback only")
    parser.add_argument("-p", "--port", type=int, default=9090)
    port = parser.parse_args().port
    server = make_server("127.0.0.1", port, build_app(), threaded=True)
    logging.getLogger("insightseg").info("listening on http://127.0.0.1:%d", port)
    server.serve_forever()
else:
    app = build_app()
