"""A local mosquitto process, and its subscribers."""

import os
import shutil
import socket
import subprocess

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.support.polling import wait_until


class MosquittoBroker:
    """Allows anonymous clients on `port`, and requires TLS and a password on `secure_port`."""

    def __init__(self, directory):
        with (
            socket.create_server(("127.0.0.1", 0)) as first_socket,
            socket.create_server(("127.0.0.1", 0)) as second_socket,
        ):
            self.port = first_socket.getsockname()[1]
            self.secure_port = second_socket.getsockname()[1]
        self.config_text = f'[mqtt]\nhost = "127.0.0.1"\nport = {self.port}\n'
        self.directory = directory
        self.subscribers = []
        certificate_command = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out ca.pem"
        )
        subject_options = "-subj /CN=broker -addext subjectAltName=IP:127.0.0.1"
        for command in (f"{certificate_command} {subject_options}", "mosquitto_passwd -c -b passwords door secret"):
            subprocess.run(command.split(), cwd=directory, check=True, capture_output=True)
        (directory / "mosquitto.conf").write_text(
            "log_dest file broker.log\nlog_type subscribe\n"
            f"user root\nper_listener_settings true\nlistener {self.port} 127.0.0.1\nallow_anonymous true\n"
            f"listener {self.secure_port} 127.0.0.1\npassword_file passwords\ncertfile ca.pem\nkeyfile key.pem\n"
        )
        self.start_process()

    def start_process(self):
        program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")
        self.process = subprocess.Popen(
            [program, "-c", "mosquitto.conf"], cwd=self.directory, stderr=subprocess.DEVNULL
        )

        def is_listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.secure_port)) == 0

        wait_until(is_listening)

    def kill_process(self):
        self.process.kill()
        self.process.wait()

    def read_subscribed_topics(self):
        return {line.split()[-1] for line in (self.directory / "broker.log").read_text().splitlines()}

    def create_subscriber(self):
        """Return a client subscribed to `#`. Its `get_payloads(topic)` lists the payloads received so far."""
        subscriber = Client(CallbackAPIVersion.VERSION2)
        messages = []
        acknowledgments = []
        subscriber.on_message = lambda _client, _data, message: messages.append(message)
        subscriber.on_subscribe = lambda *_: acknowledgments.append(True)
        subscriber.get_payloads = lambda topic: [
            message.payload.decode() for message in messages if message.topic == topic
        ]
        subscriber.connect("127.0.0.1", self.port)
        subscriber.subscribe("#")
        subscriber.loop_start()
        self.subscribers.append(subscriber)
        wait_until(lambda: acknowledgments)
        return subscriber
