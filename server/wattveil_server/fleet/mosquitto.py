"""A Mosquitto configuration that runs as it stands."""

import getpass
import ipaddress
import re
from collections.abc import Iterable
from pathlib import Path

from wattveil_protocol.errors import InputError
from wattveil_protocol.machine import SERVER, Topics
from wattveil_protocol.storage.enrolment import AUTHORITY
from wattveil_protocol.storage.files import write_file
from wattveil_protocol.transport.broker_address import parse_url
from wattveil_protocol.transport.broker_settings import Broker

CONFIGURATION, CERTIFICATE, KEY, REVOKED = "mosquitto.conf", "broker.crt", "broker.key", "revoked.crl"
ACL, APPARMOR = "acl", "apparmor.rules"
# The names of the broker's own certificate, and of one that reads flags.
BROKER, FLAGS_READER = "_broker", "_flags"


def write_configuration(folder: Path, broker: Broker) -> None:
    """Writes Mosquitto's configuration and ACLs into `folder`, and the rule by which AppArmor lets it in."""
    where, address, topics = folder.resolve(), parse_url(broker.url), broker.topics
    if not str(where).isprintable():
        raise InputError(f"Mosquitto cannot be given the path {str(where)!r}: choose a plainer name")
    write_file(
        folder / CONFIGURATION,
        f"""\
# Start it with: mosquitto -c {CONFIGURATION}
# If this folder moves, correct the five paths below, and on another machine the user.
# If Mosquitto cannot open this file although you can, see the file {APPARMOR} beside it.

# Started as root, Mosquitto becomes this user, who can read the key and the ACLs.
user {getpass.getuser()}
set_tcp_nodelay true
max_packet_size {broker.packet_bytes}
allow_anonymous false
acl_file {where / ACL}

listener {address.port}{_interface(address.host)}
cafile {where / AUTHORITY}
certfile {where / CERTIFICATE}
keyfile {where / KEY}
crlfile {where / REVOKED}
require_certificate true
use_identity_as_username true
# No client can then throw another off by taking its id.
use_username_as_clientid true
""",
    )
    write_file(
        folder / ACL,
        f"""\
user {SERVER}
topic write {topics.to_all}
topic write {topics.to_device("+")}
topic read {topics.from_device("+")}

user {FLAGS_READER}
topic read {topics.flags_of("+")}

# For every client, but for what is denied to it below. %u is the name in its certificate.
pattern read {topics.to_all}
pattern read {topics.to_device("%u")}
pattern write {topics.from_device("%u")}
pattern write {topics.flags_of("%u")}
""",
        private=True,
    )
    update_acl(folder, topics, None, ())
    # AppArmor reads these characters as a pattern.
    pattern = re.sub(r'[][*?{}^"\\]', r"\\\g<0>", str(where))
    write_file(
        folder / APPARMOR,
        f"""\
# Ubuntu's AppArmor profile lets Mosquitto read only its own folders. To add this one:
#   sudo tee -a /etc/apparmor.d/local/mosquitto < {APPARMOR}
#   sudo apparmor_parser -r /etc/apparmor.d/mosquitto
"{pattern}/*" r,
""",
    )


def update_acl(folder: Path, topics: Topics, custodian: str | None, gateways: Iterable[str]) -> None:
    """Takes a gateway's rights from the clients that are none. The rest of the ACL stays as it is.

    Mosquitto applies a `pattern` line to every user, but looks at a user's own `deny` lines first.
    A revoked custodian's lines stay until a gateway takes its name.
    """
    if not (path := folder / ACL).exists():  # The fleet has a broker of its own.
        return

    def denials(name: str) -> str:
        denied = [topics.to_all, topics.flags_of(name)]
        if name == FLAGS_READER:
            denied += [topics.to_device(name), topics.from_device(name)]
        return f"\nuser {name}\n" + "".join(f"topic deny {topic}\n" for topic in denied)

    text = before = path.read_text(encoding="utf-8")
    for name in gateways:
        text = text.replace(denials(name), "")
    for name in filter(None, (FLAGS_READER, custodian)):
        if denials(name) not in text:
            text += denials(name)
    if text != before:
        write_file(path, text, private=True)


def _interface(host: str) -> str:
    """A fleet on loopback gets a listener on loopback alone."""
    try:
        return f" {host}" if ipaddress.ip_address(host).is_loopback else ""
    except ValueError:
        return " 127.0.0.1" if host == "localhost" else ""
