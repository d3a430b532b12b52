// Tells pibridge what Pi knows of a failed request and does not say, and leaves it to pibridge to
// end the retrying. Pi's own commands for that would rewrite the user's settings.
import { subscribe } from "node:diagnostics_channel";
import { isContextOverflow } from "@earendil-works/pi-ai";
import { SettingsManager } from "@earendil-works/pi-coding-agent";

const UNTIL_ABORTED = { enabled: true, maxRetries: 10_000, baseDelayMs: 2000, maxAgentDelayMs: 15_000 };
// What llama.cpp and LM Studio also say, beyond the messages that Pi knows.
const OVERFLOW = /context (size|length|window) (has been |is |was )?exceeded|context (the )?overflows/i;

export default function endpoint(pi) {
  let connectError;
  let sent = 0; // Pi's estimate of the last request, in tokens
  let lastAnswer = 0;
  let isFailing = false; // the worker's own last request; a subagent's retries are Pi's affair

  const { getRetrySettings } = SettingsManager.prototype;
  SettingsManager.prototype.getRetrySettings = function () {
    return { ...getRetrySettings.call(this), ...(isFailing && UNTIL_ABORTED) };
  };

  // Pi would drop a request after five silent minutes, which a model on a CPU may well need.
  SettingsManager.prototype.getHttpIdleTimeoutMs = () => 0;

  // "Connection error" stands both for a reset and for nobody listening.
  subscribe("undici:client:connectError", ({ error }) => {
    connectError = error.code;
  });

  pi.on("before_provider_request", (_event, context) => {
    sent = (context.getContextUsage()?.tokens ?? 0) - lastAnswer; // its thinking may not be sent back
  });

  pi.on("message_end", ({ message }, { ui, model }) => {
    if (message.role !== "assistant") return;
    const isOverflow = isContextOverflow(message, model?.contextWindow) || OVERFLOW.test(message.errorMessage);
    const isFull = message.stopReason !== "stop" && isOverflow;
    isFailing = message.stopReason === "error" && !isFull;
    ui.setStatus("pibridge:endpoint", JSON.stringify({ isFull, sent, connectError }));
    [connectError, lastAnswer] = [undefined, message.usage?.output ?? 0];
  });
}
