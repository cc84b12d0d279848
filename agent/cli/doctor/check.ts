/** What a check is given, and the findings that it returns. */
import type { Config } from '../../api/config.ts';
import type { Link } from '../../api/link.ts';
import { type PxeSpec, pxeSpec } from '../../api/pxe.ts';
import { type Concern, sentenceOf } from '../../api/verdict.ts';
import type { Operations } from '../../daemon/admin/operations.ts';
import type { AgentStatus } from '../../daemon/admin/snapshot.ts';
import { systemClock } from '../../lib/clock.ts';
import { inspectNetworks } from '../../netboot/links.ts';
import { storePath } from '../../site/store/files.ts';
import { pxeStore, type StoredPxe } from '../../site/store/pxes.ts';
import { openSnapshot, readSnapshot } from '../../site/store/snapshot.ts';
import { createTransactions } from '../../site/store/transactions.ts';
import type { CheckName } from './names.ts';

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

export function findingOf(concern: Concern): Finding {
  const { level, fix = '' } = concern;
  if (level === 'notice') return ok(sentenceOf(concern));
  return (level === 'warning' ? warning : fault)(sentenceOf(concern), fix);
}

/** The part of the running agent's verdict that belongs to a check. */
export const concernsIn = ({ agent }: Subject, check: CheckName): Finding[] =>
  agent?.status.verdict.concerns.filter((concern) => concern.check === check).map(findingOf) ?? [];
