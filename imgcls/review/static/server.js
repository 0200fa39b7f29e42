// Talking to imgcls. Decisions go one request at a time, so that they arrive in order.

export async function ask(path, options) {
  const lost = "imgcls review no longer answers here. Start it again, and open its new address.";
  const response = await fetch(path, options).catch(() => Promise.reject(new Error(lost)));
  if (response.ok) return response.json();
  throw new Error((await response.json().catch(() => ({}))).error ?? lost);
}

let sending = Promise.resolve();
export let unsaved = 0;

export function send(decisions) {
  const options = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(decisions),
    keepalive: true,
  };
  unsaved += 1;
  const answer = sending.then(() => ask("decisions", options)).finally(() => (unsaved -= 1));
  sending = answer.catch(() => {});
  return answer;
}

export const allSent = () => sending;

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
