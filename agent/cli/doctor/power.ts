/** Each machine's power control. The agent asks, since it has the Secrets and runs under the unit's limits. */
import { groupBy } from '../../lib/collections.ts';
import { counted } from '../../lib/words.ts';
import { fault, type Finding, ok, orOk, skipped, type Subject, validPxesOf } from './check.ts';

export async function checkPower(subject: Subject): Promise<Finding[]> {
  const pxes = await validPxesOf(subject).catch(() => []);
  const inspects = subject.config.networks.some(({ unknown }) => unknown === 'inspect');
  const blind = pxes
    .filter(({ spec }) => spec.autoAdopt && !inspects)
    .map(({ name }) =>
      fault(
        `PXE ${name} has autoAdopt, but no unknown box is inspected`,
        'set "unknown: inspect" on a network',
      ),
    );
  const hasPower = pxes.some(({ spec }) => spec.machines.some(({ power }) => power));
  return [...(await checkSwitches(subject, hasPower)), ...blind];
}

async function checkSwitches({ agent }: Subject, hasPower: boolean): Promise<Finding[]> {
  if (!agent) {
    return hasPower
      ? [skipped('only the running agent can ask the BMCs', 'start the agent, and run this again')]
      : [ok('no machine has power control')];
  }
  const checks = await agent.checkPower();
  const faults = [...groupBy(checks, (check) => check.fault)].map(([message, ofFault]) =>
    fault(
      `${ofFault.map(({ machine }) => machine).join(', ')}: ${message}`,
      'correct that, then run "pxelet doctor power" again',
    ),
  );
  return orOk(
    faults,
    checks.length
      ? `no fault in the power control of ${counted(checks.length, 'machine')}`
      : 'no machine has power control',
  );
}
