package kafka

// RefreshTopic does now what the Publisher does twice a minute.
func (p *Publisher) RefreshTopic(name string) error {
	return (<-p.topics.refresh(name)).Val.(topic).err
}
