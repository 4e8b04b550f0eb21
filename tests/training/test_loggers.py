from types import SimpleNamespace

import pytest
import wandb

from changewise.config.schema import WandbConfig
from changewise.storage.run_folder import read_history
from changewise.training import loggers


@pytest.mark.parametrize(
    ("login", "offline"),
    [("netrc", False), ("token file", False), ("another server's", True), ("switched off", True)],
)
def test_wandb_is_online_if_it_has_a_login_for_its_server(tmp_path, monkeypatch, login, offline):
    """No run is started, so nothing is sent."""
    host = "api.wandb.example" if login == "another server's" else "127.0.0.1"
    (tmp_path / "netrc").write_text(f"machine {host} login user password {'a' * 40}")
    (tmp_path / "token").write_text("a.b.c")
    variables = {
        "NETRC": tmp_path / ("absent" if login == "token file" else "netrc"),
        "WANDB_IDENTITY_TOKEN_FILE": login == "token file" and tmp_path / "token",
        "WANDB_MODE": login == "switched off" and "offline",
        "WANDB_API_KEY": None,
        "WANDB_BASE_URL": "http://127.0.0.1",
        "WANDB_CONFIG_DIR": tmp_path,
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_SILENT": "true",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value)) if value else monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(loggers, "WandbLogger", lambda **k: SimpleNamespace(experiment=None, **k))
    config = WandbConfig(project="p", entity=None, group=None, mode="auto")
    wandb.teardown()
    try:
        assert (loggers.start_wandb(config, tmp_path, "run", {}).mode == "offline") == offline
    finally:
        wandb.teardown()


def test_resuming_keeps_a_log_that_a_spreadsheet_has_rewritten(tmp_path):
    (path := tmp_path / "log.csv").write_text(edited := "step;loss\n1;0,5\n")
    resumed = loggers.CsvLog(path, 1)
    resumed.log_metrics({"loss": 0.25}, 2)
    resumed.save()
    assert read_history(path) == [{"step": 2, "loss": 0.25}]
    assert edited in [file.read_text() for file in tmp_path.iterdir()]
