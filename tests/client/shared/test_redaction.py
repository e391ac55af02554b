"""Which strings are secrets, and that none of them is stored."""

import pytest

from caboose._lifecycle.outcome import outcome_of
from caboose._shared.redaction import REDACTED, redact, redact_text, secrets_in

SECRET_NAMES = """
    token hub_token hfToken HF_TOKEN HFTOKEN use_auth_token github-token hub.token session_token token2
    API_KEY apiKey APIKey apikey x-api-key OPENAI_API_KEY api_key_openai wandb_key AWS_ACCESS_KEY_ID
    AWS_SECRET_ACCESS_KEY client_secret SecretKey private_key password PGPASSWORD db_passwd db_pass MYSQL_PWD
    passphrase Authorization credentials CABOOSE_INGEST_KEY hf_token_read github_pat groq_key redis_pass Pwd
"""
ORDINARY_NAMES = """
    eos_token padToken BOS_TOKEN tokenizer.unk_token image_token decoder_start_token max_tokens tokenizer
    additional_special_tokens token_type tokenizer_name key metric_key text_key monkey forward_pass author
    password_file api_key_env secret_name PWD OLDPWD TOKENIZERS_PARALLELISM rare_token secret_size
"""


@pytest.mark.parametrize("name", SECRET_NAMES.split())
def test_a_string_under_a_secrets_name_is_replaced_wherever_it_stands(name):
    def forms(value):
        return {
            "deep": [{"er": {name: value}}, {name: [value, 5]}, {name: None}],
            "arguments": [
                "train.py",
                f"--{name}",
                value,
                f"--{name}={value}",
                f"+{name}={value}",
                "--lr",
                "1",
            ],
            "command": f"{name}={value} train.py --{name} {value} --{name}='{value}' --lr 1",
            "url": f"https://example.org/data?{name}={value}&page=2",
            "json": f'{{"{name}": "{value}", "lr": "1"}}',
            "yaml": f"db:\n  {name}: {value}\nlr: 1\n",
            "env": [{"name": name, "value": value}],
        }

    assert redact(forms("hf_abc")) == forms(REDACTED)


@pytest.mark.parametrize("name", ORDINARY_NAMES.split())
def test_a_setting_that_only_looks_like_a_secret_stays(name):
    config = {name: "word", "arguments": [f"--{name}", "word", f"{name}=word"], "command": f"--{name} word"}
    assert redact(config) == config


@pytest.mark.parametrize(
    "config",
    [
        {"hub_token": "<HUB_TOKEN>", "password": "<PASSWORD>"},
        {"tool_call_token": "<|call|>", "turn_token": "[TURN]", "line_token": "\n"},
        {"token": "", "api_key": None, "use_auth_token": True},
        {"auth": {"user": "me"}},
        ["num_token: 5\npassword: null\neos_token: '</s>'\nSecret: tell nobody this\n"],
        ["git+ssh://git@host:org/repo.git@v1", "hf_hub_download", "task-or-" + "x" * 30, "sk-learn"],
        ["out/a sig=0.5", "https://host/x?key=train", "src/hooks/save-the-best-checkpoint-only.py"],
        ["--use_auth_token", "--lr", "1", "--token", "False"],
        ["http://host:8080/model@v1", "ssh://git@host/repo", "http://[::1]:80/a@b", "if token==x"],
    ],
    ids=str,
)
def test_masks_markup_and_absent_values_stay(config):
    assert redact(config) == config


@pytest.mark.parametrize("password", ["hunter2", "p@ss:word", "wJal/K7MD+EN", "123456", "a%40b", "#hash"])
def test_a_urls_password_is_replaced(password):
    text = "postgresql+psycopg://me:{0}@db:5432/study,redis://:{0}@cache and me@example.org"
    assert redact_text(text.format(password)) == text.format(REDACTED)


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ({"api_keys": {"judge": "sk-1"}}, {"api_keys": {"judge": REDACTED}}),
        (["--password", "two words", "PASSWORD=two words"], ["--password", REDACTED, f"PASSWORD={REDACTED}"]),
        (["sh", "-c", "HF_TOKEN=abc python a.py"], ["sh", "-c", f"HF_TOKEN={REDACTED} python a.py"]),
        ("--model_args=name=t5,token=abc", f"--model_args=name=t5,token={REDACTED}"),
        ({"login": "hf_" + "a1" * 17}, {"login": REDACTED}),
        (["Authorization: Bearer " + "a.1" * 9], [f"Authorization: Bearer {REDACTED}"]),
        ("postgresql://me@corp:pw@host/db", f"postgresql://me@corp:{REDACTED}@host/db"),
        ("Client(api_key='a b', retries=2)", f"Client(api_key='{REDACTED}', retries=2)"),
        (f"https://ghp_{'a' * 36}@host/repo", f"https://{REDACTED}@host/repo"),
    ],
    ids=str,
)
def test_a_secret_inside_another_value_is_replaced(given, stored):
    assert redact(given) == stored == redact(stored)


@pytest.mark.parametrize(
    ("url", "secret"),
    [
        ("https://hooks.slack.com/{}", "services/T01/B02/abc"),
        ("https://discord.com/api/webhooks/{}", "123/a-b_c"),
        ("https://ptb.discordapp.com/api/v10/webhooks/{}", "123/abc?wait=true"),
        ("https://corp.webhook.office.com/{}", "webhookb2/a@b/IncomingWebhook/c/d"),
        ("https://api.telegram.org/bot{}", "123:abc/sendMessage"),
        ("https://chat.example.org/hooks/{}", "k3x9" * 6),
        ("webhook:https://example.org/{}", "abc"),
        ("https://me.blob.core.windows.net/data?sv=2024&sig={}&sp=r", "a%2Bb%3D"),
        ("?sv=2024&sig={}", "abc"),
        ("https://b.s3.amazonaws.com/x?X-Amz-Expires=60&X-Amz-Signature={}", "0a1b"),
        ("https://storage.googleapis.com/b/x?x-goog-signature={}", "0a1b"),
        ("https://cdn.example.org/x?Expires=1&Signature={}", "a~b_"),
        ("https://example.org/send?key={}", "ab12" * 6),
    ],
)
def test_a_url_that_grants_access_loses_that_part(url, secret):
    def forms(text):
        return {"notify": text, "arguments": ["--to", text, f"--to={text}"], "command": f"a.py '{text}' -v"}

    stored = forms(url.format(REDACTED))
    assert redact(forms(url.format(secret))) == stored == redact(stored)
    assert secrets_in([f"URL={url.format(secret)}"]) == {secret}


def test_a_number_is_a_secret_only_under_a_name_that_ends_like_a_password():
    def forms(value, in_json):
        return {
            "db_password": value,
            "db": {"apiKey": value},
            "a": ["--pwd", value],
            "b": f'{{"secret": {in_json}}}',
        }

    assert redact(forms(123456, 123456)) == forms(REDACTED, f'"{REDACTED}"')
    ordinary = {"num_token": 5, "eos_token": 2, "secret_bits": 64, "use_password": 1, "key": 42, "pass": 2}
    ordinary |= {"credentials": {"port": 5432}, "password_length": 12, "json": '{"max_token": 7}'}
    assert redact(ordinary) == ordinary


def test_an_error_that_quotes_a_signed_url_loses_only_the_signature():
    state, reason = outcome_of(OSError("403 for url: https://host/x?sig=abc in get(token=token)"))
    assert (state, reason) == (
        "failed",
        f"OSError: 403 for url: https://host/x?sig={REDACTED} in get(token=token)\n",
    )


def test_no_secret_of_a_config_reaches_a_file_and_logged_text_is_left_alone(init, report, stored, shared_lab):
    config = {"hub_token": "hf_abc", "max_tokens": 5, "tokenizer": "t5"}
    run = init(config=config)
    run.update_config({"storage": "mysql://me:hf_abc@db"})
    run.log({"x": 1, "note": "token=word"}, step=0)
    assert report(run)["config"] == config | {"hub_token": REDACTED, "storage": f"mysql://me:{REDACTED}@db"}
    assert stored(run)["note"] == [(0, "token=word")]
    written = b"".join(path.read_bytes() for path in shared_lab.event_files(run.name))
    assert b"max_tokens" in written and b"hf_abc" not in written
    assert config["hub_token"] == "hf_abc"
