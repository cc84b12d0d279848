/** Answers the questions of `logs`, `events` and `history` at the hub. */
import { LIMITS } from '../../api/limits.ts';
import { type KubeObject, refOf } from '../../api/object.ts';
import { type Answer, type Question, question, QUESTION_ANNOTATION, QUESTIONS } from '../../api/question.ts';
import { isKindNotServed, isStatus } from '../../kube/errors.ts';
import type { Session } from '../../kube/session.ts';
import { messageOf } from '../../lib/errors.ts';
import { headline } from '../../site/boxes/timeline.ts';
import { noSuchPxe } from '../../site/edits/facts.ts';
import type { Site } from '../../site/site.ts';
import { withChanges } from '../../site/status/history.ts';
import { sharedJournalOf } from '../../site/status/journal.ts';

/** A question of this age is deleted, because its command has timed out. */
const STALE_MS = 120_000;
/** Limits the questions that are answered at once, so that they cannot flood the uplink. */
const MAX_OPEN = 10;

async function resultOf(site: Site, { about, name, lines, revision }: Question): Promise<unknown> {
  switch (about) {
    case 'journal':
      return sharedJournalOf(site, name, lines ?? LIMITS.journalLines);
    case 'steps':
      return site.machines.timeline
        .recent(name)
        .map((step) => ({ ...step, message: headline(step.message) }));
    case 'history': {
      if (!site.store.pxes.get(name ?? '')) throw noSuchPxe(name ?? '');
      const items = withChanges(site.store.pxes.history(name ?? ''));
      return items.map((item) => (item.revision === revision ? item : { ...item, spec: undefined }));
    }
  }
}

async function answerTo(site: Site, { spec }: KubeObject): Promise<Answer> {
  const asked = question.safeParse(spec).data;
  if (!asked) return { error: "the site's agent does not support this request: upgrade pxelet there" };
  return resultOf(site, asked).then(
    (result) => ({ result: JSON.stringify(result) }),
    (error: unknown) => ({ error: messageOf(error) }),
  );
}

/** Call the result with each copy of a PXE that has been read. */
export function answerQuestions(site: Site, session: Session, namespace: string): (copy: KubeObject) => void {
  const { client, log } = session;
  const announced = new Map<string, string | undefined>();
  const open = new Set<string>();

  async function settle(object: KubeObject): Promise<void> {
    const { uid = '', creationTimestamp = '' } = object.metadata;
    const hubMs = site.clock.monotonic() + (site.peers.get('hub')?.clockOffsetMs ?? NaN);
    if (hubMs - Date.parse(creationTimestamp) > STALE_MS)
      return void (await client.delete(refOf(object), { uid }));
    if (object.status || open.has(uid) || open.size >= MAX_OPEN) return;
    open.add(uid);
    try {
      await client.patch(refOf(object), { status: await answerTo(site, object) });
    } finally {
      open.delete(uid);
    }
  }

  const queue = session.queue(async () => {
    const list = await client.list({ ...QUESTIONS, namespace }).catch((error: unknown) => {
      if (!isKindNotServed(error) && !isStatus(error, 403)) throw error;
      log.warn({ error: messageOf(error) }, 'cannot read the PXEQuestions at the hub');
    });
    // A journal takes a while, and holds up no other answer. The asker may have left meanwhile.
    for (const object of list?.items ?? [])
      session.spawn(
        settle(object).catch((error: unknown) => {
          if (!isStatus(error, 404)) log.warn({ error: messageOf(error) }, 'cannot answer a PXEQuestion');
        }),
      );
  });

  return ({ metadata: { name, annotations } }) => {
    const newest = annotations?.[QUESTION_ANNOTATION];
    if (newest !== announced.get(name)) queue.add('the questions');
    announced.set(name, newest);
  };
}
