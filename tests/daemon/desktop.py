import contextlib
import subprocess
import threading

from jeepney import HeaderFields, MessageType, message_bus, new_method_return
from jeepney.io.blocking import open_dbus_connection

_ANSWERS = {
    "GetServerInformation": ("ssss", ("test", "test", "1", "1.2")),
    "GetCapabilities": ("as", (["body", "body-markup"],)),
    "Notify": ("u", (1,)),
}


@contextlib.contextmanager
def notification_server():
    command = ["dbus-daemon", "--session", "--nofork", "--print-address"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bus:
        try:
            address, received = bus.stdout.readline().strip(), []
            connection = open_dbus_connection(address)
            connection.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
            threading.Thread(target=_serve, args=(connection, received), daemon=True).start()
            yield address, received
        finally:
            bus.terminate()


def _serve(connection, received):
    with connection, contextlib.suppress(OSError):
        while message := connection.receive():
            if message.header.message_type == MessageType.method_call:
                name = message.header.fields[HeaderFields.member]
                received += [message.body[3:5]] if name == "Notify" else []
                connection.send(new_method_return(message, *_ANSWERS.get(name, ("a{sv}", ({},)))))
