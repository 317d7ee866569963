"""Serve a cantilever of 2 m with a load at its tip: `python server.py [PORT]`."""

import sys
from functools import partial

import umbridge
from aiohttp import web

LENGTH, PLACES = 2.0, (0.5, 1.0, 1.5, 2.0)


class Cantilever(umbridge.Model):
    def get_input_sizes(self, config):
        return [2]

    def get_output_sizes(self, config):
        return [len(PLACES)]

    def supports_evaluate(self):
        return True

    def __call__(self, parameters, config):
        [(load, stiffness)] = parameters
        return [[1000 * load * x**2 * (3 * LENGTH - x) / (6 * stiffness) for x in PLACES]]


def serve(model, port):
    # UM-Bridge would listen on every interface, and has no setting for that.
    web.run_app = partial(web.run_app, host="127.0.0.1")
    umbridge.serve_models([model], port, max_workers=4)


if __name__ == "__main__":
    serve(Cantilever("forward"), int(sys.argv[1]) if sys.argv[1:] else 4242)
