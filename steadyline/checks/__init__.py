"""The checks of a deployment that the commands `doctor` and `proxycheck` run.

`doctor` decides the order of its checks. `streams`, `proxy` and `proxy_report` make up
`proxycheck`. The checks import from every layer, because they test every layer.
"""
