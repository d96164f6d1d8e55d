import psycopg

from tests.end_to_end.product import Product
from tests.end_to_end.test_call_to_page import greeted


async def test_backup_of_a_running_deployment_moves_to_an_external_postgres_and_to_a_new_folder(
    product, twilio, services, tmp_path_factory
):
    call = await greeted(twilio)
    await call.hang_up()
    before = await product.api_until(f"/api/calls/{call.sid}", lambda body: body["ended_at"])
    await product.shell("Agent.objects.update(greeting='ようこそ')")
    backup = product.folder / "a backup.dump"
    assert (await product.run("backup", backup.name))[0] == 0
    assert backup.stat().st_mode & 0o777 == 0o600
    for command, reason in [("backup", "exists already"), ("restore", "is not empty")]:
        status, output = await product.run(command, backup.name)
        assert (status, reason in output) == (1, True), output
    await product.stop()

    with psycopg.connect(services["DATABASE_URL"], autocommit=True) as external:
        external.execute("CREATE ROLE tenant LOGIN")
        external.execute("CREATE DATABASE moved OWNER tenant")
    url = services["DATABASE_URL"].replace("steadyline@/steadyline", "tenant@/moved")
    moved = Product(tmp_path_factory.mktemp("moved"), DATABASE_URL=url)
    (cut_short := product.folder / "cut short.dump").write_bytes(backup.read_bytes()[:-500])
    assert (await moved.run("restore", str(cut_short)))[0] == 1
    for path, reason in [("empty.dump", "holds nothing"), (f"{backup}/x", "Not a directory")]:
        assert reason in (await moved.run("backup", path))[1]
    assert (await moved.run("restore", str(backup)))[0] == 0
    assert "ようこそ" in await moved.shell("print(Agent.objects.get().greeting)")

    # And back again, into an embedded one that is not running.
    anew = Product(tmp_path_factory.mktemp("anew"))
    assert (await moved.run("backup", str(anew.folder / "again.dump")))[0] == 0
    assert (await anew.run("restore", "again.dump"))[0] == 0
    try:
        await anew.start("up")
        assert await anew.api(f"/api/calls/{call.sid}") == before
    finally:
        await anew.stop()
