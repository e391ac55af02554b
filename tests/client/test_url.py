"""The address of a run's page."""

import urllib.request


def test_a_run_links_to_its_page_once_a_daemon_has_answered(lab):
    daemon = lab.serve()
    link, url, same = lab.train("""
        import caboose.integrations.wandb as wandb
        with caboose.init("a/<b> & c") as run:
            print(run._repr_html_())
        print(run.url)
        other = wandb.init(project="p", id="i")
        other.finish()
        print(other.url == other.get_url() == other._run.url != None)
    """).output.splitlines()
    assert url == f"{daemon.url}/?run=a%2F%3Cb%3E+%26+c" and urllib.request.urlopen(url).status == 200
    assert f'<a href="{url}"' in link and ">a/&lt;b&gt; &amp; c</a>" in link and same == "True"


def test_a_run_with_no_daemon_has_no_page(lab):
    trainer = lab.train(f"""
        from caboose.testing import MemoryRun
        run = caboose.init("a", address="ipc://{lab.root}/nobody")
        print(run.url, MemoryRun()._repr_html_())
        run.close(0)
    """)
    assert trainer.output == "None None\n"
