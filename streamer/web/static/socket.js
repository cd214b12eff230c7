// The page's end of the WebSocket: it reconnects by itself, and pairs replies with requests.

const RETRY_MS = 1000;

/** Returns `ask(request)`, a promise of the reply: `{ok: true, …}` or `{ok: false, error}`. */
export function connect({ onMessage = () => {}, onOpen = () => {}, onClose = () => {} } = {}) {
  const offline = { ok: false, error: "Not connected. Is affect-streamer running?" };
  const waiting = new Map();
  let socket;
  let lastId = 0;

  function open() {
    socket = new WebSocket(`ws://${location.host}/ws`);
    socket.onopen = onOpen;
    socket.onmessage = ({ data }) => {
      const message = JSON.parse(data);
      const resolve = waiting.get(message.id) ?? onMessage;
      waiting.delete(message.id);
      resolve(message);
    };
    socket.onclose = () => {
      waiting.forEach((resolve) => resolve(offline));
      waiting.clear();
      onClose();
      setTimeout(open, RETRY_MS);
    };
  }
  open();

  return (request) =>
    new Promise((resolve) => {
      if (socket.readyState !== WebSocket.OPEN) return resolve(offline);
      waiting.set(++lastId, resolve);
      socket.send(JSON.stringify({ ...request, id: lastId }));
    });
}
