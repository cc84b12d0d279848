/** Tells a site that a question waits for it. */
import { type KubeObject, refOf } from '../api/object.ts';
import { QUESTION_ANNOTATION, QUESTIONS } from '../api/question.ts';
import type { KubeClient } from '../kube/client.ts';
import { PXES } from '../kube/kinds.ts';
import { IF_AVAILABLE, type Session } from '../kube/session.ts';
import { onEach } from '../kube/watch.ts';

/** Writes nothing if the site has been told of this question already. */
export async function announceQuestion(client: KubeClient, site: string, name: string): Promise<void> {
  const pxes = { ...PXES, namespace: site, metadataOnly: true };
  const pxe = (await client.list(pxes)).items.find(({ metadata }) => !metadata.deletionTimestamp);
  if (pxe && pxe.metadata.annotations?.[QUESTION_ANNOTATION] !== name)
    await client.patch(refOf(pxe), { metadata: { annotations: { [QUESTION_ANNOTATION]: name } } });
}

/** For "hub run": it announces the questions of users who may not write to a PXE. */
export function announceQuestions(session: Session): Promise<void> {
  const queue = session.queue((key) => {
    const [site = '', name = ''] = key.split('/');
    return announceQuestion(session.client, site, name);
  });
  function changed({ metadata, status }: KubeObject): void {
    if (!status) queue.add(`${metadata.namespace}/${metadata.name}`);
  }
  return session.watch(QUESTIONS, onEach(changed), IF_AVAILABLE);
}
