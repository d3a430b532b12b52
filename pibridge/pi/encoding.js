// Pi reads every file as UTF-8, and writes it back whole. In a file of another encoding, that
// would turn each accent into U+FFFD. So the words that have one get their own bytes back.
import { isUtf8 } from "node:buffer";
import fs from "node:fs";
import { syncBuiltinESMExports } from "node:module";

const INSTALLED = Symbol.for("pibridge.encoding");
const WORD = /[\w\x80-\xff]+/g;
const REFUSAL =
  "This file is not UTF-8, and the change would damage its accented characters. " +
  "Keep them out of the edit, or change the file with a shell command such as sed.";

// In Latin-1 each character is one byte, so these strings stand for bytes.
const bytesOf = (text) => Buffer.from(text).toString("latin1");
const isForeign = (word) => /[\x80-\xff]/.test(word);

function withOriginalBytes(original, text) {
  const words = original.toString("latin1").match(WORD).filter(isForeign);
  const asRead = words.map((word) => bytesOf(Buffer.from(word, "latin1").toString()));
  const written = bytesOf(text);
  const wanted = written.match(WORD).filter(isForeign);
  const isInOrder = wanted.length === words.length && wanted.every((word, at) => word === asRead[at]);
  // Two words that differ only in an accent were read alike, and then only their order tells.
  const known = new Map();
  asRead.forEach((word, at) => known.set(word, known.has(word) && known.get(word) !== words[at] ? null : words[at]));
  let at = 0;
  const restored = written.replace(WORD, (word) => {
    if (!isForeign(word)) return word;
    const bytes = isInOrder ? words[at++] : known.get(word);
    if (!bytes) throw new Error(REFUSAL);
    return bytes;
  });
  return Buffer.from(restored, "latin1");
}

export function keepEncodings() {
  if (fs.promises[INSTALLED]) return; // a subagent shares the process
  fs.promises[INSTALLED] = true;
  const { writeFile } = fs.promises;
  fs.promises.writeFile = async (path, data, ...rest) => {
    const isDamaged = typeof data === "string" && data.includes("\uFFFD");
    const original = isDamaged && (await fs.promises.readFile(path).catch(() => null));
    return writeFile(path, original && !isUtf8(original) ? withOriginalBytes(original, data) : data, ...rest);
  };
  syncBuiltinESMExports();
}
