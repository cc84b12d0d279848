/** Aborts when the command is told to stop. The process then stays alive, so that it can remove its temporary files. */
export function interruption(message: string): AbortSignal {
  const stop = new AbortController();
  for (const name of ['SIGINT', 'SIGTERM', 'SIGHUP'])
    process.once(name, () => stop.abort(new Error(message)));
  return stop.signal;
}
