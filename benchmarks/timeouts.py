"""Which streams survive an Envoy with a 30 s route timeout and a 20 s idle timeout.

SSE and WebSocket are Steadyline's own, watched by `steadyline proxycheck`. Steadyline has no gRPC,
so that is served and watched here.
"""

import argparse
import asyncio
import json
import tempfile
import time
from pathlib import Path

import grpc

from tests.end_to_end.product import Product, free_port
from tests.programs import envoy

TIMEOUT_SECONDS, IDLE_SECONDS, KEEP_ALIVE_SECONDS = 30, 20, 15
_TYPE = "type.googleapis.com/envoy.extensions."


def settings(port, web_port, grpc_port, scale):
    def address(number):
        return {"socket_address": {"address": "127.0.0.1", "port_value": number}}

    def cluster(name, number, protocol):
        options = {
            "@type": f"{_TYPE}upstreams.http.v3.HttpProtocolOptions",
            "explicit_http_config": {protocol: {}},
        }
        endpoints = [{"lb_endpoints": [{"endpoint": {"address": address(number)}}]}]
        return {
            "name": name,
            "load_assignment": {"cluster_name": name, "endpoints": endpoints},
            "typed_extension_protocol_options": {
                "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": options
            },
        }

    routes = [
        {
            "match": {"prefix": prefix},
            "route": {"cluster": name, "timeout": f"{TIMEOUT_SECONDS * scale:g}s"},
        }
        for prefix, name in (("/probe.", "grpc"), ("/", "web"))
    ]
    router = {"@type": f"{_TYPE}filters.http.router.v3.Router"}
    manager = {
        "@type": f"{_TYPE}filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "probe",
        "stream_idle_timeout": f"{IDLE_SECONDS * scale:g}s",
        "upgrade_configs": [{"upgrade_type": "websocket"}],
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]},
        "http_filters": [{"name": "router", "typed_config": router}],
    }
    chains = [{"filters": [{"name": "manager", "typed_config": manager}]}]
    clusters = [
        cluster("web", web_port, "http_protocol_options"),
        cluster("grpc", grpc_port, "http2_protocol_options"),
    ]
    listeners = [{"address": address(port), "filter_chains": chains}]
    return json.dumps({"static_resources": {"listeners": listeners, "clusters": clusters}})


async def serve_grpc(requests, context):
    """Serves a stream whose first request says how long it lasts and how often it sends."""
    seconds, every = json.loads(await anext(aiter(requests)))
    ends_at = time.monotonic() + seconds
    while (left := ends_at - time.monotonic()) > 0:
        yield b"still here"
        await asyncio.sleep(min(every or left, left))


async def watch_grpc(port, seconds, every, both_ways):
    """Watches one gRPC stream. A client that streams as well never finishes its request."""
    async with grpc.aio.insecure_channel(
        f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]
    ) as channel:
        call, started_at = channel.stream_stream("/probe.Probe/Watch")(), time.monotonic()
        await call.write(json.dumps([seconds, every]).encode())
        if not both_ways:
            await call.done_writing()
        try:
            async for _ in call:
                pass
        except grpc.aio.AioRpcError:
            return {"fate": "cut", "seconds": time.monotonic() - started_at}
        return {"fate": "survived", "seconds": time.monotonic() - started_at}


async def measure(product, scale, seconds):
    """Returns proxycheck's exit status, and its report with the two kinds of gRPC added."""
    server, port, every = grpc.aio.server(), free_port(), KEEP_ALIVE_SECONDS * scale
    handler = {"Watch": grpc.stream_stream_rpc_method_handler(serve_grpc)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("probe.Probe", handler)])
    grpc_port = server.add_insecure_port("127.0.0.1:0")
    await server.start()
    web_port = int(product.url.rpartition(":")[2])
    options = [f"--seconds={seconds}", f"--keep-alive={every}", "--json"]
    async with envoy(settings(port, web_port, grpc_port, scale), port, product.folder):
        (status, output), *found = await asyncio.gather(
            product.run("proxycheck", f"http://127.0.0.1:{port}", *options),
            *(watch_grpc(port, seconds, gap, both) for both in (False, True) for gap in (0, every)),
        )
    await server.stop(0)
    report = json.loads(output[output.index("{") :])
    for name, (quiet, kept) in (("grpc", found[:2]), ("grpc_both_ways", found[2:])):
        report[name] = {"quiet": quiet, "keep_alive": kept}
    return status, report


async def main(scale):
    with tempfile.TemporaryDirectory() as folder:
        product = Product(Path(folder))
        product.patience_seconds = 700
        try:
            await product.start("up")
            _, report = await measure(product, scale, 600 * scale)
        finally:
            await product.stop()
    print("| | No keep-alive | Keep-alive |\n|---|---|---|")
    names = {
        "sse": "SSE",
        "websocket": "WebSocket",
        "grpc": "gRPC, server streaming",
        "grpc_both_ways": "gRPC, both ways",
    }
    for key, name in names.items():
        cells = [
            f"{'cut at' if each['fate'] == 'cut' else each['fate']} {each['seconds']:.1f} s"
            for each in (report[key]["quiet"], report[key]["keep_alive"])
        ]
        print("|", " | ".join([name, *cells]), "|")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="of every time; at 1 it takes 10 min"
    )
    asyncio.run(main(parser.parse_args().scale))
