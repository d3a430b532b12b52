// Asks the user's llama.cpp router for its models, which an offline Pi leaves out, and tells
// pibridge what is wrong with Pi's models in Pi's own words.
const PROVIDER = "llama.cpp";

export default function discover(pi) {
  pi.on("session_start", async (_event, { modelRegistry, ui }) => {
    const asked = { providers: [PROVIDER], allowNetwork: true, signal: AbortSignal.timeout(15_000) };
    const failure = (await modelRegistry.refresh(asked))?.errors?.get(PROVIDER);
    const problems = [modelRegistry.getError(), failure && `${PROVIDER}: ${failure.message}`];
    ui.setStatus("pibridge:problem", problems.filter(Boolean).join("\n"));
  });
}
