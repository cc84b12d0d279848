/** `skipped`: it could not be checked. Only a `fault` makes the command fail. */
export type Finding =
  | { result: 'ok'; message: string }
  | { result: 'fault' | 'warning' | 'skipped'; message: string; fix: string };

export const ok = (message: string): Finding => ({ result: 'ok', message });
export const fault = (message: string, fix: string): Finding => ({ result: 'fault', message, fix });
export const warning = (message: string, fix: string): Finding => ({ result: 'warning', message, fix });
export const skipped = (message: string, fix: string): Finding => ({ result: 'skipped', message, fix });

export const orOk = (findings: Finding[], message: string): Finding[] =>
  findings.length > 0 ? findings : [ok(message)];

/** For the agent's own messages, which read "what is wrong: what to do". */
export function causeAndFix(text: string): [message: string, fix: string] {
  const [message = '', ...fix] = text.split(': ');
  return [message, fix.join(': ')];
}

export function listed(names: string[]): string {
  const more = names.length - 5;
  return names.slice(0, 5).join(', ') + (more > 0 ? ` and ${more} more` : '');
}
