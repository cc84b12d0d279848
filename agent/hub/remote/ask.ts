/** Sends a PXEQuestion to a site's agent, and waits for the answer until a timeout. */
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { isOlder } from '../../api/compatibility.ts';
import { refOf } from '../../api/object.ts';
import { type Answer, NoAnswerError, type Question, QUESTIONS } from '../../api/question.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isStatus } from '../../kube/errors.ts';
import { formatDuration } from '../../lib/units.ts';
import { announceQuestion } from '../questions.ts';
import { isConnected, type SiteCopy } from './site-copy.ts';

/** A node sends its journal when it next reports, and the agent waits up to 50 s for that. */
const PATIENCE_MS = { node: 65_000, agent: 20_000 };
const LOOK_EVERY_MS = 250;

async function whyUnaskable(client: KubeClient, copy: SiteCopy): Promise<string | undefined> {
  if (!copy.agent || !(await isConnected(client, copy))) return 'it is not connected to the hub';
  if (isOlder(copy.agent)) return 'its agent is too old: upgrade pxelet there';
  return copy.pxes.length === 0 ? 'it has no PXE at the hub' : undefined;
}

export async function askSite<T>(client: KubeClient, copy: SiteCopy, spec: Question): Promise<T> {
  const { site } = copy;
  const obstacle = await whyUnaskable(client, copy);
  if (obstacle) throw new NoAnswerError(`site ${site} cannot be asked: ${obstacle}`);
  const asked = await client.create({
    ...QUESTIONS,
    metadata: { name: randomUUID(), namespace: site },
    spec,
  });
  try {
    let hint = 'its uplink may be down';
    await announceQuestion(client, site, asked.metadata.name).catch((error: unknown) => {
      if (!isStatus(error, 403)) throw error;
      hint += ', or "pxelet hub run", which forwards the request, may not be running';
    });
    const patienceMs = PATIENCE_MS[spec.about === 'journal' && spec.name ? 'node' : 'agent'];
    for (
      const startMs = performance.now();
      performance.now() - startMs < patienceMs;
      await sleep(LOOK_EVERY_MS)
    ) {
      const { result, error } = ((await client.get(refOf(asked)))?.status ?? {}) as Answer;
      if (error !== undefined) throw new Error(error);
      if (result !== undefined) return JSON.parse(result) as T;
    }
    throw new NoAnswerError(`site ${site} has not answered within ${formatDuration(patienceMs)}: ${hint}`);
  } finally {
    await client.delete(refOf(asked), { uid: asked.metadata.uid ?? '' });
  }
}
