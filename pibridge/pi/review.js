// Each result of a tool goes past pibridge before a model sees it, to have secrets masked and
// refusals explained. The question travels as a dialog, which pibridge answers.
const ASK = Symbol.for("pibridge.ask"); // subagents and confine.js ask through the worker's session
const LONGEST = 40_000; // pibridge cuts a string that is much longer

function* pieces(text) {
  for (let at = 0, end; at < text.length; at = end) {
    // No secret is cut in two, unless it is in a very long line.
    const line = text.slice(at, at + LONGEST).lastIndexOf("\n") + 1;
    end = at + (text.length - at > LONGEST && line ? line : LONGEST);
    yield text.slice(at, end);
  }
}

async function reviewed({ toolName, input, content, isError }, { signal }) {
  const blocks = content.map((block) => (block.type === "text" ? [...pieces(block.text)] : []));
  const about = { tool: toolName, arguments: JSON.stringify(input).slice(0, LONGEST / 2), hasFailed: !!isError };
  const answer = await globalThis[ASK]?.(about, blocks.flat(), signal);
  if (!answer) return { content: [{ type: "text", text: "The turn was stopped before this result was read." }] };
  const masked = content.map((block, at) =>
    block.type === "text" ? { ...block, text: answer.texts.splice(0, blocks[at].length).join("") } : block,
  );
  if (answer.remark) return { content: [...masked, { type: "text", text: answer.remark }] };
  if (masked.some((block, at) => block.text !== content[at].text)) return { content: masked };
}

export function reviewResults(pi) {
  pi.on("session_start", (_event, { ui }) => {
    globalThis[ASK] ??= async (about, texts = [], signal = undefined) => {
      const answer = await ui.select("pibridge:question", [JSON.stringify(about), ...texts], { signal });
      return answer && JSON.parse(answer);
    };
  });
  pi.on("tool_result", reviewed);
}
