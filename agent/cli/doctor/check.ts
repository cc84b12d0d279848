/** What a check is given, and the findings that it returns. */
import type { Config } from '../../api/config.ts';
import type { Link } from '../../api/link.ts';
import { type PxeSpec, pxeSpec } from '../../api/pxe.ts';
import type { AgentStatus, Operations } from '../../daemon/admin/operations.ts';
import { systemClock } from '../../lib/clock.ts';
import { inspectNetworks } from '../../netboot/links.ts';
import { storePath } from '../../site/store/files.ts';
import { pxeStore, type StoredPxe } from '../../site/store/pxes.ts';
import { openSnapshot, readSnapshot } from '../../site/store/snapshot.ts';
import { createTransactions } from '../../site/store/transactions.ts';

export type NamedSpec = Pick<StoredPxe, 'name' | 'spec'>;

export interface Subject {
  config: Config;
  configFile: string;
  /** What is wrong with that file, if `config` is the last good one. */
  configProblem?: string;
  /** Why the agent could not be asked, although it may be running. */
  silence?: string;
  /** None while it is stopped or silent. */
  agent?: {
    status: AgentStatus;
    pxes(): Promise<NamedSpec[]>;
    checkPower: Operations['checkPower'];
    doubts(): Promise<ReturnType<Operations['bootFileDoubts']>>;
    checkStore(): Promise<ReturnType<Operations['checkStore']>>;
  };
}

export const linksOf = ({ config }: Subject): Link[] =>
  inspectNetworks(config.networks).flatMap(({ link }) => link ?? []);

export async function pxesOf({ agent, config }: Subject): Promise<NamedSpec[]> {
  if (agent) return agent.pxes();
  const snapshot = readSnapshot(storePath(config.stateDir));
  if (!snapshot) return [];
  const db = openSnapshot(snapshot);
  try {
    return pxeStore(db, createTransactions(db), systemClock)
      .list()
      .filter(({ deleted }) => !deleted);
  } finally {
    db.close();
  }
}

export async function validPxesOf(subject: Subject): Promise<{ name: string; spec: PxeSpec }[]> {
  return (await pxesOf(subject)).flatMap(({ name, spec }) => {
    const { data } = pxeSpec.safeParse(spec);
    return data ? { name, spec: data } : [];
  });
}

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
