/** `doctor --site`: the checks that follow from what the site has reported to the hub. */
import type { ReportedStatus } from '../../hub/remote/reads.ts';
import { fault, findingOf, orOk, skipped } from './check.ts';
import type { Report } from './doctor.ts';
import type { CheckName } from './names.ts';

/** The agent reports these itself. The other checks need its host's files or its network. */
const REPORTED: CheckName[] = [
  'config',
  'agent',
  'interfaces',
  'pxes',
  'machines',
  'disk',
  'store',
  'clock',
  'cluster',
  'hub',
];

const AWAY = fault(
  "the site's heartbeat does not arrive, so the other findings are those that it last reported",
  'check the power and the uplink of the site',
);

export function examineReported(
  { connected, verdict }: ReportedStatus,
  checks: readonly CheckName[],
): Report {
  return checks.flatMap((check) => {
    // `check` is optional in a heartbeat, and a fault without one must still be reported.
    const found = verdict.concerns.filter((concern) => (concern.check ?? 'agent') === check).map(findingOf);
    if (check === 'agent' && !connected) found.unshift(AWAY);
    const findings =
      REPORTED.includes(check) || found.length > 0
        ? orOk(found, 'the site reports no problem')
        : [skipped('the hub cannot check this', `run "pxelet doctor ${check}" on site`)];
    return findings.map((finding) => ({ check, ...finding }));
  });
}
